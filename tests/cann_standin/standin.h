// A stand-in for CANN that works on host memory, for tests only. It shares no code with csrc/.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace standin {

using Work = std::function<void()>;

// Counters and switches by name. The tests read and write them too: see control.py.
int64_t get(const std::string& name);
void add(const std::string& name, int64_t amount);
// Counts a switch down, and says whether it has just reached zero.
bool fires(const std::string& name);

int fail(int status, const std::string& text);
void record(const std::string& json);
void log_launch(const std::string& op, void* stream, int cores, bool on_ai_cpu, const std::string& json_arguments);
std::string soc_name();
int current_device();
// Runs the work now, or stores it if the stream is capturing.
void submit(void* stream, Work work);

}  // namespace standin
