#pragma once
/* The command line. */

int cli_main(int argc, char **argv);
