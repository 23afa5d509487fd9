"""Makes the one `llama` program, which Debian does not ship, from the lab's own tool libraries."""

_SOURCE = """
#include <cstdio>
#include <map>
#include <string>
using Tool = int(int, char **);
Tool llama_server, llama_completion, llama_bench, llama_perplexity;
int main(int argc, char ** argv) {
    std::map<std::string, Tool *> tools = {{"serve", llama_server}, {"bench", llama_bench},
        {"completion", llama_completion}, {"perplexity", llama_perplexity}};
    if (argc > 1 && tools.count(argv[1])) return tools[argv[1]](argc - 1, argv + 1);
    return puts("This command only prints.") < 0;
}
"""
_BUILD = """
libraries=$(echo /usr/lib/*/llama)
c++ -x c++ - -x none -o "$1" -Wl,-rpath,"$libraries" "$libraries"/*.so
"""


def make_llama_program(lab, folder):
    done = lab.run("", "sh", "-ec", _BUILD, "sh", folder / "llama", input=_SOURCE)
    assert done.returncode == 0, done.stderr
    return folder / "llama"
