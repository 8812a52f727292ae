#include "cli/command.h"

namespace kvkeep::cli {

std::unique_ptr<Command> make_ask();
std::unique_ptr<Command> make_bench_decode();
std::unique_ptr<Command> make_bench_prefill();
std::unique_ptr<Command> make_bench_store();
std::unique_ptr<Command> make_bench_trace();
std::unique_ptr<Command> make_calibrate();
std::unique_ptr<Command> make_certify();
std::unique_ptr<Command> make_clear();
std::unique_ptr<Command> make_complete();
std::unique_ptr<Command> make_compress();
std::unique_ptr<Command> make_doctor();
std::unique_ptr<Command> make_eval();
std::unique_ptr<Command> make_export();
std::unique_ptr<Command> make_generate();
std::unique_ptr<Command> make_import();
std::unique_ptr<Command> make_ls();
std::unique_ptr<Command> make_rm();
std::unique_ptr<Command> make_serve();
std::unique_ptr<Command> make_show();
std::unique_ptr<Command> make_stats();

std::vector<CommandRow> all_commands() {
  std::vector<CommandRow> rows;
  const auto add = [&rows](std::string_view name, std::string_view summary,
                           std::unique_ptr<Command> command) {
    rows.push_back({name, summary, std::move(command)});
  };
  add("compress", "Read files and folders into a named context", make_compress());
  add("ask", "Ask a context a question, or chat with it", make_ask());
  add("ls", "List the contexts", make_ls());
  add("show", "Describe a context", make_show());
  add("rm", "Remove a context", make_rm());
  add("export", "Write a context to one file", make_export());
  add("import", "Read a context from such a file", make_import());
  add("eval", "Measure policies on documents with questions", make_eval());
  add("certify", "Find the smallest policy that meets a risk contract", make_certify());
  add("calibrate", "Fit a model's quantizer to a text of your own", make_calibrate());
  add("generate", "Write on from a raw prompt", make_generate());
  add("serve", "Run the sidecar, which keeps KV for engines", make_serve());
  add("stats", "Show what the sidecar holds and has done", make_stats());
  add("clear", "Remove the cached blocks, and keep the contexts", make_clear());
  add("doctor", "Name the kernels, devices and I/O path of this machine", make_doctor());
  add("complete", "Complete a command line, for a shell", make_complete());
  add("bench", "Measure speed", nullptr);
  add("bench decode", "Tokens a second of decoding over a cache", make_bench_decode());
  add("bench prefill", "Tokens a second of reading a prompt", make_bench_prefill());
  add("bench store", "GB/s from a client process to a sidecar", make_bench_store());
  add("bench trace", "Hit rates of the eviction policy on a trace", make_bench_trace());
  return rows;
}

}  // namespace kvkeep::cli
