/* The C++ form of sgx_secure_align_api.h: the member `v` is the aligned object. */
#ifndef _SGX_SECURE_ALIGN_H_
#define _SGX_SECURE_ALIGN_H_

#include <cstddef>
#include <cstdint>
#include <utility>

namespace sgx {

template <class T, std::size_t Alignment, std::size_t... SecretOffsetsAndLengths>
struct custom_alignment_aligned {
    alignas(Alignment > alignof(T) ? Alignment : alignof(T)) T v;

    template <class... Arguments>
    custom_alignment_aligned(Arguments &&...arguments) : v(std::forward<Arguments>(arguments)...)
    {
    }
};

template <class T, std::size_t... SecretOffsetsAndLengths>
using custom_alignment = custom_alignment_aligned<T, alignof(T), SecretOffsetsAndLengths...>;

} // namespace sgx

#endif
