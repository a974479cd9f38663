#pragma once

namespace shoal {

// Finds the end of a JSON value, and checks nothing else.
struct JsonValueScanner {
  // Returns whether `byte` is the last of a string, array or object.
  bool Push(char byte) {
    if (in_string) {
      in_string = escaped || byte != '"';
      escaped = !escaped && byte == '\\';
      return !in_string && depth == 0;
    }
    in_string = byte == '"';
    if (byte == '{' || byte == '[') ++depth;
    return (byte == '}' || byte == ']') && --depth == 0;
  }

  bool in_value() const { return in_string || depth != 0; }

  int depth = 0;
  bool in_string = false;
  bool escaped = false;
};

}  // namespace shoal
