/* A library of custom operators for ONNX Runtime, with one: test.custom.Cube, on float32.
 *
 * ONNX Runtime's wheels have no headers. Its C API is a table of functions that only ever grows,
 * so those that are needed are called here by their places in it. */
#include <stddef.h>
#include <stdint.h>

typedef void *(*Function)();
typedef struct { const Function *(*get_api)(uint32_t version); } ApiBase;
enum {
  CreateCustomOpDomain = 26, CustomOpDomain_Add = 27, AddCustomOpDomain = 28,
  GetTensorMutableData = 51, GetDimensionsCount = 61, GetDimensions = 62,
  GetTensorShapeElementCount = 64, GetTensorTypeAndShape = 65,
  KernelContext_GetInput = 90, KernelContext_GetOutput = 91, ReleaseTensorTypeAndShapeInfo = 99,
};
static const Function *api;

template <typename... Arguments> static void *call(int place, Arguments... arguments) {
  return reinterpret_cast<void *(*)(Arguments...)>(api[place])(arguments...);
}

static void compute(void *kernel, void *context) {
  void *input, *output, *shape;
  size_t rank, size;
  int64_t dimensions[32];
  float *x, *y;
  call(KernelContext_GetInput, context, (size_t)0, &input);
  call(GetTensorTypeAndShape, input, &shape);
  call(GetDimensionsCount, shape, &rank);
  call(GetDimensions, shape, dimensions, rank);
  call(GetTensorShapeElementCount, shape, &size);
  call(ReleaseTensorTypeAndShapeInfo, shape);
  call(KernelContext_GetOutput, context, (size_t)0, dimensions, rank, &output);
  call(GetTensorMutableData, input, &x);
  call(GetTensorMutableData, output, &y);
  for (size_t i = 0; i < size; i++) y[i] = x[i] * x[i] * x[i];
}

static void *create(void) { return &api; }
static void destroy(void) {}
static const char *name(void) { return "Cube"; }
static const char *on_the_cpu(void) { return NULL; }
static int float32(void) { return 1; }
static size_t one(void) { return 1; }
static int required(void) { return 0; }

/* An OrtCustomOp of version 8 of the API. */
static struct { uint32_t version; void *methods[64]; } cube = {
  8, {(void *)create, (void *)name, (void *)on_the_cpu, (void *)float32, (void *)one,
      (void *)float32, (void *)one, (void *)compute, (void *)destroy, (void *)required,
      (void *)required}};

extern "C" void *RegisterCustomOps(void *options, const ApiBase *base) {
  static void *domain;
  api = base->get_api(1);
  if (!domain) {
    call(CreateCustomOpDomain, "test.custom", &domain);
    call(CustomOpDomain_Add, domain, &cube);
  }
  return call(AddCustomOpDomain, options, domain);
}
