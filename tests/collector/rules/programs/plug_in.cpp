// A library whose constructor and destructor do what the program says.
extern "C" void plug_in_starts();
extern "C" void plug_in_ends();

[[gnu::constructor]] static void start() { plug_in_starts(); }
[[gnu::destructor]] static void end() { plug_in_ends(); }
