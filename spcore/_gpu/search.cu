// For each pair to find, its place among sorted, distinct pairs, or -1.
#include "operands.cuh"

template <class I>
__global__ void search(const I* major, const I* minor, const I* find_major, const I* find_minor,
                       I* places, i64 pairs, i64 wanted) {
    const i64 number = thread_number();
    if (number >= wanted) return;
    const I first = find_major[number], second = find_minor[number];
    i64 low = 0, high = pairs;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (major[middle] < first || (major[middle] == first && minor[middle] < second)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    places[number] = low < pairs && major[low] == first && minor[low] == second ? low : -1;
}
