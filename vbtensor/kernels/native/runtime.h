// What a kernel sees of XLA: its arrays, its options and the thread pool.
//
// A source file is compiled once for each dtype, with `REAL` defined as float or double. With `HALVES` too,
// its large arrays are bfloat16. This uses XLA's C interface, since including the C++ one would take longer
// than compiling any of the kernels.
#pragma once

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <new>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "xla/ffi/api/c_api.h"

using real = REAL;
using Half = std::uint16_t;  // a bfloat16, which is the upper half of a float
#ifdef HALVES
using stored = Half;
#else
using stored = real;
#endif
using Index = std::int64_t;
using std::max;
using std::min;

inline Index divide_up(Index a, Index b) { return (a + b - 1) / b; }

// `total` in equal parts of about `most` or less, each a multiple of `unit`.
inline Index even(Index total, Index most, Index unit) {
  return unit * divide_up(divide_up(total, divide_up(total, max(most, unit))), unit);
}

// An operand or a result, in row-major order.
struct Array {
  const XLA_FFI_Buffer* buffer;

  template <typename T = real>
  T* data() const {
    return static_cast<T*>(buffer->data);
  }
  stored* values() const { return data<stored>(); }
  bool is_half() const { return buffer->dtype == XLA_FFI_DataType_BF16; }
  Index shape(int axis) const { return buffer->dims[axis]; }
  Index size() const {
    Index size = 1;
    for (int axis = 0; axis < buffer->rank; ++axis) size *= shape(axis);
    return size;
  }
};

// Scratch memory that starts on a cache line. It is not cleared.
template <typename T>
class Room {
 public:
  explicit Room(Index size) : data_(::operator new(size * sizeof(T) + 64)) {}
  Room(const Room&) = delete;
  ~Room() { ::operator delete(data_); }
  operator T*() const { return reinterpret_cast<T*>((reinterpret_cast<std::uintptr_t>(data_) + 63) & ~63); }

 private:
  void* data_;
};
using Scratch = Room<real>;

// One run of a kernel.
class Call {
 public:
  explicit Call(XLA_FFI_CallFrame* frame) : frame_(frame) {}

  int operands() const { return frame_->args.size; }
  int results() const { return frame_->rets.size; }
  Array operand(int i) const { return {static_cast<XLA_FFI_Buffer*>(frame_->args.args[i])}; }
  Array result(int i) const { return {static_cast<XLA_FFI_Buffer*>(frame_->rets.rets[i])}; }
  double option(std::string_view name, Index i = 0) const {
    const XLA_FFI_Attrs& all = frame_->attrs;
    for (Index at = 0; at < all.size; ++at) {
      const auto* values = static_cast<const XLA_FFI_Array*>(all.attrs[at]);
      if (name == std::string_view(all.names[at]->ptr, all.names[at]->len) && i < Index(values->size))
        return static_cast<const double*>(values->data)[i];
    }
    throw std::invalid_argument("vbtensor: a native kernel was called without one of its options.");
  }

  Index threads() const {
    Index count = 1;
    XLA_FFI_ThreadPool_NumThreads_Args args{};
    args.struct_size = XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE;
    args.ctx = frame_->ctx, args.num_threads = &count;
    return succeeded(frame_->api->XLA_FFI_ThreadPool_NumThreads(&args)) ? max<Index>(count, 1) : 1;
  }

  // Runs `task(0)` to `task(count - 1)` on this thread and on any of the pool's that are free. It waits only
  // for tasks that have begun, so a busy pool cannot block it. No result may depend on who ran what.
  template <typename Task>
  void parallel(Index count, const Task& task) const {
    share(count, &task, [](const void* task, Index i) { (*static_cast<const Task*>(task))(i); });
  }

  // `task(begin, end)` over [0, count), in ranges of `size`.
  template <typename Task>
  void parallel(Index count, Index size, const Task& task) const {
    size = max<Index>(size, 1);
    parallel(divide_up(count, size), [&](Index i) { task(i * size, min(count, (i + 1) * size)); });
  }

  XLA_FFI_Error* run(void (*kernel)(const Call&)) const {
    if (frame_->extension_start && frame_->extension_start->type == XLA_FFI_Extension_Metadata) {
      auto* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame_->extension_start)->metadata;
      metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                               XLA_FFI_API_MINOR};
      metadata->traits = 0;
      return nullptr;
    }
    try {
      for (int i = 0; i < frame_->rets.size; ++i) ask_for_huge_pages(result(i));
      kernel(*this);
      return nullptr;
    } catch (const std::invalid_argument& error) {
      return failure(error.what(), XLA_FFI_Error_Code_INVALID_ARGUMENT);
    } catch (const std::exception&) {  // else only an allocation can throw
      return failure("vbtensor: a native kernel ran out of memory. Try a smaller batch.",
                     XLA_FFI_Error_Code_RESOURCE_EXHAUSTED);
    }
  }

 private:
  // Each thread begins with a stretch of the tasks of its own, and then helps with the others. So it reads
  // memory in order, and mostly finds in its own cache what the kernel before wrote.
  struct Job {
    struct alignas(64) Stretch {
      std::atomic<Index> taken{0};
    };

    Index count;
    const void* task;
    void (*run)(const void*, Index);
    std::vector<Stretch> stretches;
    std::atomic<Index> helpers{0}, done{0};
    std::atomic<bool> failed{false};

    void work(Index own) {
      const Index all = stretches.size();
      Index finished = 0;
      for (Index turn = own; turn < own + all; ++turn) {
        const Index at = turn % all, begin = count * at / all, end = count * (at + 1) / all;
        for (Index i; (i = begin + stretches[at].taken++) < end; ++finished) {
          try {
            run(task, i);
          } catch (const std::exception&) {
            failed = true;
          }
        }
      }
      done += finished;
    }
  };

  void share(Index count, const void* task, void (*run)(const void*, Index)) const {
    if (count < 1) return;
    if (count == 1) return run(task, 0);
    // A helper may start after this call has returned. It then finds no task left, so only the job must last.
    using Held = std::shared_ptr<Job>;
    Held job(new Job{count, task, run, std::vector<Job::Stretch>(min(count, threads()))});
    for (Index helpers = job->stretches.size() - 1; helpers > 0; --helpers) {
      Held* held = new (std::nothrow) Held(job);
      if (!held) break;
      XLA_FFI_ThreadPool_Schedule_Args args{};
      args.struct_size = XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE;
      args.ctx = frame_->ctx, args.data = held;
      args.task = [](void* held) {
        const std::unique_ptr<Held> job(static_cast<Held*>(held));
        (*job)->work(++(*job)->helpers);
      };
      if (!succeeded(frame_->api->XLA_FFI_ThreadPool_Schedule(&args))) delete held;
    }
    job->work(0);
    while (job->done < count) sched_yield();
    if (job->failed) throw std::bad_alloc();
  }

  XLA_FFI_Error* failure(const char* message, XLA_FFI_Error_Code code) const {
    XLA_FFI_Error_Create_Args args{};
    args.struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE, args.message = message, args.errc = code;
    return frame_->api->XLA_FFI_Error_Create(&args);
  }

  bool succeeded(XLA_FFI_Error* error) const {
    if (!error) return true;
    XLA_FFI_Error_Destroy_Args args{};
    args.struct_size = XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, args.error = error;
    frame_->api->XLA_FFI_Error_Destroy(&args);
    return false;
  }

  // A large result often lies in freshly mapped memory, where each small page would cost a fault.
  static void ask_for_huge_pages(Array array) {
    constexpr std::uintptr_t kPage = 2 << 20;
    auto begin = reinterpret_cast<std::uintptr_t>(array.data());
    const XLA_FFI_DataType type = array.buffer->dtype;
    const Index each = type == XLA_FFI_DataType_S8    ? 1
                       : array.is_half()              ? 2
                       : type == XLA_FFI_DataType_F64 ? 8
                                                      : 4;
    auto end = (begin + array.size() * each) & -kPage;
    begin = (begin + kPage - 1) & -kPage;
    if (end >= begin + 2 * kPage) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }

  XLA_FFI_CallFrame* frame_;
};

// Begins the definition of a kernel, which Python finds by `name`.
#define KERNEL(name)                                                                                \
  static void name##_kernel(const Call&);                                                           \
  extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* name(XLA_FFI_CallFrame* frame) { \
    return Call(frame).run(name##_kernel);                                                          \
  }                                                                                                 \
  static void name##_kernel(const Call& call)
