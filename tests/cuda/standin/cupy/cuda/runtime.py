"""The few calls of the CUDA runtime that spcore makes."""


class CUDARuntimeError(RuntimeError):
    pass


def getDevice():
    return 0


def getDeviceCount():
    return 1
