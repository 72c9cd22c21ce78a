#include "cli/commands.h"

int main(int argc, char** argv) { return tw::cli::run_command_line(argc, argv); }
