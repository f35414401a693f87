#include "runtime/cli/cli.h"
#include "runtime/errors.h"

#include <ctype.h>
#include <string.h>

#define AT(field) offsetof(Invocation, field)

static const OptionInfo COMMAND_OPTIONS[] = {
    {"inputs", "FILE...", OPTION_LIST, AT(inputs), FOR_SIMULATING,
     ".npy files in order, or .npz or .safetensors files"},
    {"random", "SEED", OPTION_INTEGER, AT(seed), FOR_SIMULATING, "random inputs instead"},
    {"o", "FILE", OPTION_STRING, AT(output), FOR_RUN | FOR_COMPILE,
     "where the outputs or the compiled program go"},
    {"expect", "FILE", OPTION_STRING, AT(expect), FOR_RUN, "compare the outputs with these"},
    {"rtol", "X", OPTION_REAL, AT(tolerance.relative), FOR_VALUES,
     "relative tolerance of a comparison"},
    {"atol", "X", OPTION_REAL, AT(tolerance.absolute), FOR_VALUES,
     "absolute tolerance of a comparison"},
    {"vs", NULL, OPTION_FLAG, AT(versus), FOR_DIFF,
     "the options after this change the first configuration into the second"},
    {"emit", STAGE_NAMES, OPTION_CHOICE, AT(stage), FOR_COMPILE, "what to write; bir by default"},
    {"json", "FILE", OPTION_STRING, AT(json), FOR_SIMULATING, "write the figures as JSON"},
    {0},
};

// The heading is printed before the first, and then emptied.
static void print_options(const OptionInfo *table, int commands, Text *heading) {
  enum { HELP_COLUMN = 26 };
  for (const OptionInfo *option = table; option->name; option++) {
    if (option->commands != commands)
      continue;
    if (heading->length)
      printf("%s:\n", heading->data);
    heading->length = 0;
    int width = printf("  -%s%s %s", option->name[1] ? "-" : "", option->name,
                       option->placeholder ? option->placeholder : "");
    if (width >= HELP_COLUMN)
      width = printf("\n") - 1;
    printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
  }
}

static void print_help(Context *context) {
  puts("Tonga compiles a model for the AWS NeuronCore and simulates it.\n\nUsage:");
  for (const CommandInfo *command = COMMANDS; command->name; command++)
    printf("  tonga %-8s %s\n      %s\n", command->name, command->usage, command->help);
  puts("  tonga plan     CONFIG --instance NAME [--input N] [--output N]\n"
       "      find how a language model fits an instance; tonga plan --help has its options\n"
       "  tonga --help | --version\n\n"
       "MODEL is StableHLO, Penguin Python, an NKI kernel or BIR JSON.\n"
       "--no- turns a flag off, as in --no-exact-transposes.");
  for (int commands = 1; commands <= FOR_ALL; commands++) {
    Text heading = text_create(context);
    for (const CommandInfo *command = COMMANDS; command->name; command++)
      if (commands & command->mask)
        text_printf(&heading, "%s %s", heading.length ? "," : "\nOptions of", command->name);
    print_options(COMMAND_OPTIONS, commands, &heading);
    print_options(OPTIONS, commands, &heading);
  }
  puts("\nExit status: 0; 1 for a refused model or input; 2 for bad usage; 3 if outputs differ.");
}

typedef struct Parser {
  Context *context;
  Invocation *invocation;
  char **next, **end;
} Parser;

static bool is_option(const char *word) {
  return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

static const char *take_value(Parser *parser) {
  return parser->next < parser->end && !is_option(*parser->next) ? *parser->next++ : NULL;
}

// Takes "--name value", "--name=value", "-o value" and "-O2".
static void parse_option(Parser *parser, const char *word) {
  Context *context = parser->context;
  Invocation *invocation = parser->invocation;
  bool is_long = word[1] == '-';
  size_t length = is_long ? strcspn(word, "=") : 2, dashes = is_long ? 2 : 1;
  const char *name = context_strndup(context, word + dashes, length - dashes);
  const char *value = word[length] ? word + length + is_long : NULL;
  const OptionInfo *own = option_find(COMMAND_OPTIONS, name);
  const OptionInfo *option = own ? own : option_find(OPTIONS, name);
  if (!option || (own && strcmp(own->name, name) != 0)) // --vs has no opposite
    fail(context, NULL, NCC_USAGE, "there is no option '%s'", word);
  if (!(option->commands & invocation->command->mask))
    fail(context, NULL, NCC_USAGE, "%s does not take %s", invocation->command->name, word);
  if (own && own->offset == AT(versus)) {
    if (value || invocation->versus)
      fail(context, NULL, NCC_USAGE, "--vs stands once, between two lists of options");
    invocation->versus = context_copy(context, &invocation->options, 1, sizeof(Options));
    return;
  }
  if (!value)
    value = option->kind == OPTION_FLAG ? "true" : take_value(parser);
  if (!value || !*value)
    fail(context, NULL, NCC_USAGE, "%s needs %s after it", word,
         option->placeholder ? option->placeholder : "true or false");
  do {
    if (own)
      option_store(context, own, invocation, value);
    else
      options_set(context, invocation->versus ? invocation->versus : &invocation->options, name,
                  value);
  } while (option->kind == OPTION_LIST && (value = take_value(parser)));
}

static void check_combination(Context *context, Invocation *invocation) {
  const char *problem = NULL;
  if (!invocation->model_path)
    problem = "no MODEL is given; put it straight after the command";
  else if (invocation->inputs.count && invocation->seed >= 0)
    problem = "--inputs and --random exclude each other";
  else if (invocation->command->mask == FOR_COMPILE && !invocation->output)
    problem = "compile needs -o FILE";
  else if (invocation->options.trace_window && !invocation->options.trace &&
           !invocation->options.report)
    problem = "--trace-window needs --trace FILE or --report FILE";
  if (problem)
    fail(context, NULL, NCC_USAGE, "%s", problem);
  const char *outputs[] = {invocation->output, invocation->json, invocation->options.trace,
                           invocation->options.report};
  for (int i = 0; i < COUNT_OF(outputs); i++)
    invocation->keeps_stdout |= outputs[i] && path_is_stdout(outputs[i]);
}

static bool answer_query(const Parser *parser) {
  for (char **word = parser->next; word < parser->end; word++) {
    if (!strcmp(*word, "--version")) {
      printf("tonga %s\n", tonga_version());
      return true;
    }
    if (!strcmp(*word, "--help") || !strcmp(*word, "-h") ||
        (word == parser->next && !strcmp(*word, "help"))) {
      print_help(parser->context);
      return true;
    }
  }
  return false;
}

static const CommandInfo *find_command(Context *context, const char *name) {
  for (const CommandInfo *command = COMMANDS; name && command->name; command++)
    if (!strcmp(command->name, name))
      return command;
  if (name)
    fail(context, NULL, NCC_USAGE, "there is no command '%s'", name);
  fail(context, NULL, NCC_USAGE, "a command must come first, as in: tonga run MODEL --random 0");
}

void parse_arguments(Context *context, Invocation *invocation, int count, char **words) {
  *invocation = (Invocation){
      .options = DEFAULT_OPTIONS, .seed = -1, .tolerance = {-1, -1}, .stage = STAGE_BIR};
  Parser parser = {context, invocation, words + 1, words + count};
  if (answer_query(&parser))
    return;
  invocation->command = find_command(context, take_value(&parser));
  while (parser.next < parser.end) {
    const char *word = *parser.next++;
    if (is_option(word))
      parse_option(&parser, word);
    else if (invocation->model_path)
      fail(context, NULL, NCC_USAGE, "'%s' is a second MODEL; inputs go after --inputs", word);
    else
      invocation->model_path = strcmp(word, "-") ? word : "/dev/stdin";
  }
  check_combination(context, invocation);
}
