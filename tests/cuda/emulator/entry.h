// Describes a kernel's parameters to Python, and calls it with CUDA's array of argument addresses.
#pragma once

namespace emu {

struct Parameter {
    char passing;  // 'v' by value, 'r' pointer to const, 'w' pointer to writable memory
    char kind;     // as NumPy's 'b', 'i', 'u' and 'f'; 'V' for a struct; '*' for void
    short bytes;
};

template <class T> constexpr Parameter describe(char passing) {
    if constexpr (__is_same(T, void)) return {passing, '*', 0};
    else if constexpr (__is_class(T)) return {passing, 'V', sizeof(T)};
    else if constexpr (__is_same(T, bool)) return {passing, 'b', 1};
    else return {passing, T(0.5) != T(0) ? 'f' : T(-1) < T(0) ? 'i' : 'u', sizeof(T)};
}

template <class T> constexpr Parameter PARAMETER = describe<T>('v');
template <class T> constexpr Parameter PARAMETER<T*> = describe<T>('w');
template <class T> constexpr Parameter PARAMETER<const T*> = describe<T>('r');

template <int... POSITIONS> struct Positions {};

template <class Kernel> struct Entry;
template <class... Arguments> struct Entry<void (*)(Arguments...)> {
    static constexpr Parameter parameters[] = {PARAMETER<Arguments>..., {}};

    template <int... P> static void call(void (*kernel)(Arguments...), void** at, Positions<P...>) {
        kernel(*(Arguments*)at[P]...);
    }
    static void call(void (*kernel)(Arguments...), void** at) {
        call(kernel, at, Positions<__integer_pack(int(sizeof...(Arguments)))...>{});
    }
};

}  // namespace emu

// The linker marks the zero-initialised data, and a kernel has none but its shared memory.
extern "C" [[gnu::visibility("hidden")]] char __bss_start[], _end[];

#define EMU_EXPORT(...)                                                      \
    using EmuEntry = emu::Entry<decltype(+&__VA_ARGS__)>;                    \
    static void emu_thread(void** at) { EmuEntry::call(&__VA_ARGS__, at); }  \
    extern "C" const void* emu_parameters() { return EmuEntry::parameters; } \
    extern "C" const EmuKernel emu_kernel = {emu_thread, __bss_start, _end};
