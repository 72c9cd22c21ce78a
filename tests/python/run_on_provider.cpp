// A program with no Python: run_on_provider LIBRARY MODEL prints the model's y for x = [-1, 2].

#include <onnxruntime_cxx_api.h>

#include <cstdio>

int main(int /*count*/, char** words) {
  Ort::Env env;
  // The second round finds the library, and its workers, as the first left them.
  for (int round = 0; round < 2; ++round) {
    env.RegisterExecutionProviderLibrary("tilewright", words[1]);
    {
      Ort::SessionOptions options;
      options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
      for (const Ort::ConstEpDevice device : env.GetEpDevices()) {
        if (device.EpName() == std::string("TilewrightExecutionProvider"))
          options.AppendExecutionProvider_V2(env, {device}, Ort::KeyValuePairs());
      }
      Ort::Session session(env, words[2], options);
      float x[] = {-1, 2};
      const int64_t size = 2;
      const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
      const Ort::Value input = Ort::Value::CreateTensor(memory, x, size, &size, 1);
      const char* names[] = {"x", "y"};
      const auto outputs = session.Run(Ort::RunOptions(), &names[0], &input, 1, &names[1], 1);
      const float* y = outputs[0].GetTensorData<float>();
      std::printf("%g %g\n", y[0], y[1]);
    }
    env.UnregisterExecutionProviderLibrary("tilewright");
  }
}
