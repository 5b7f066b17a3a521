// A program that embeds Python and runs the script that it is given.
#include <Python.h>

int main(int count, char** arguments) {
  if (count != 2) {
    fputs("the host program was started again\n", stderr);
    return 3;
  }
  Py_Initialize();
  PyRun_SimpleFileEx(fopen(arguments[1], "r"), arguments[1], 1);
  return Py_FinalizeEx();
}
