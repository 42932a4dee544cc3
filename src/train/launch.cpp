#include "train/launch.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <unistd.h>

#include "support/error.h"

namespace transom::train {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

const Names kOpenMpi{"libmpi.so.40", "libmpi.40.dylib"};
/// Intel MPI, MVAPICH and Cray's share its binary interface.
const Names kMpich{"libmpi.so.12", "libmpich.so.12", "libmpi.12.dylib"};

std::string_view variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

int64_t number_in(const char* name) { return parse_integer(variable(name)).value_or(0); }

/// The parent process, which is the launcher or its daemon unless a script came between, and each `mpirun` on the path.
std::vector<fs::path> launcher_programs() {
  std::vector<fs::path> programs{fmt::format("/proc/{}/exe", getppid())};
  for (const std::string_view folder : split(variable("PATH"), ":")) {
    if (folder.starts_with('/')) programs.push_back(fs::path(folder) / "mpirun");
  }
  return programs;
}

/// Conda, Homebrew and a cluster's modules keep MPI off the library path, and only its own library fits a launcher.
Names libraries_named(const Names& names) {
  if (!variable("TRANSOM_MPI").empty()) return {std::string(variable("TRANSOM_MPI"))};
  Names found;
  for (const fs::path& program : launcher_programs()) {
    std::error_code error;
    const fs::path prefix = fs::canonical(program, error).parent_path().parent_path();
    if (error) continue;
    // The system's own libraries lie in a folder that only the loader knows.
    if (prefix == "/usr" && program.filename() == "mpirun") break;
    for (const char* folder : {"lib", "lib64", "lib/release"}) {
      for (const std::string& name : names) {
        if (fs::exists(prefix / folder / name, error)) found.push_back(prefix / folder / name);
      }
    }
  }
  found.insert(found.end(), names.begin(), names.end());
  return found;
}

Names either_library() {
  Names names = kOpenMpi;
  names.insert(names.end(), kMpich.begin(), kMpich.end());
  return libraries_named(names);
}

[[noreturn]] void fail_without_mpi(std::string_view launcher, int64_t count, std::string_view cure) {
  fail("{} started {} processes without MPI, so each would train alone; {}. If they are meant to, set TRANSOM_MPI=off",
       launcher, count, cure);
}

}  // namespace

std::optional<Launch> Launch::of_this_process() {
  if (variable("TRANSOM_MPI") == "off") return std::nullopt;
  const auto unless_alone = [](Launch launch) { return launch.count == 1 ? std::nullopt : std::optional(launch); };
  // An mpirun inside a Slurm job passes on Slurm's variables too, so its own come first.
  if (const int64_t count = number_in("OMPI_COMM_WORLD_SIZE"))
    return unless_alone({"Open MPI's mpirun", count, libraries_named(kOpenMpi)});
  const int64_t tasks = number_in("SLURM_STEP_NUM_TASKS");
  if (!variable("PMI_FD").empty() || !variable("PMI_PORT").empty()) {
    const bool is_slurm = tasks > 0 && variable("MPI_LOCALNRANKS").empty();
    return unless_alone({is_slurm ? "srun" : "MPICH's mpirun", number_in("PMI_SIZE"), libraries_named(kMpich)});
  }
  if (!variable("PMIX_RANK").empty())
    return unless_alone({tasks > 0 ? "srun" : "a PMIx launcher", tasks, either_library()});

  if (tasks > 1) fail_without_mpi("srun", tasks, "use srun --mpi=pmix for Open MPI, or --mpi=pmi2 for MPICH");
  if (number_in("PMI_SIZE") > 1) fail_without_mpi("the launcher", number_in("PMI_SIZE"), "use mpirun");
  if (!variable("TORCHELASTIC_RUN_ID").empty() && number_in("WORLD_SIZE") > 1)
    fail_without_mpi("torchrun", number_in("WORLD_SIZE"), "use mpirun");
  return std::nullopt;
}

}  // namespace transom::train
