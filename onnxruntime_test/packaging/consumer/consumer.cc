#include <google/protobuf/wrappers.pb.h>
#include <tenon/session.h>

#include <algorithm>
#include <exception>
#include <iostream>

int main(int /*argc*/, char** argv) {
  google::protobuf::StringValue own;
  own.set_value("own protobuf");
  own.ParseFromString(own.SerializeAsString());
  std::cout << own.value() << '\n';

  const tenon::InferenceSession session(argv[1]);
  const auto x = tenon::OrtValue::Allocate(tenon::DataType::kFloat32, {2});
  std::ranges::fill(x.values<float>(), 3);
  std::cout << session.Run({{"x", x}})[0].values<float>()[1] << '\n';
  try {
    session.Run({{"misspelt", x}});
  } catch (const tenon::Error& error) {
    std::cout << error.what() << '\n';
  }
  return std::uncaught_exceptions();
}
