/* A linker script, for -lbyway, since a wheel holds no symbolic links. */
INPUT(libbyway.so.0)
