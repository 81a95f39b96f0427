cpdef as_numpy(x, capsule)
