// The types that all parts of the screen share. Each part's module has its own.

/**
 * @typedef {(action: string, target?: unknown) => void} Send
 * @typedef {[name: string, text: string][]} Facts
 */

export {};
