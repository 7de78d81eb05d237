// The two kinds of file, each with its icon: a small graph, and the bars of a timeline.

/** @type {(colour: string, outline: string) => string} */
const icon = (colour, outline) =>
  `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 16 16"><path d="${outline}"
    class="jp-icon-selectable" fill="${colour}"/></svg>`;

export const FILE_TYPES = [
  {
    name: "onnx",
    displayName: "ONNX model",
    extensions: [".onnx"],
    mimeTypes: ["application/x-onnx"],
    svg: icon(
      "#2477e0",
      "M4.5 1.5h7v4H8.6v1.9H13v3.1h2v4H9v-4h2.8V8.6H4.2v1.9H7v4H1v-4h2V7.4h4.4V5.5H4.5z",
    ),
  },
  {
    name: "onnxtrace",
    displayName: "ONNX trace",
    extensions: [".onnxtrace"],
    mimeTypes: ["application/x-onnxtrace"],
    svg: icon(
      "#ea6a0c",
      "M1.5 9h2.5v5H1.5zM5 6.5h2.5V14H5zM8.5 10h2.5v4H8.5zM12 7.5h2.5V14H12zM3.75 1.5h5l-2.5 3.8z",
    ),
  },
];
