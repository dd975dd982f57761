class Kernels:
    def __init__(self, size):
        pass

    def run(self, func, args, kwargs):
        return func(*args, **kwargs)
