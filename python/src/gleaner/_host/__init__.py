"""The part of the package that runs on hosts. It is sent there with cloudpickle, and needs nothing else but Python.

A task is three processes. `launch.sh` becomes the `task`, which the agent started and waits for. It borrows an
`interpreter`, which makes the calls and may outlast the task. A `keeper` is the interpreter's parent, and lends it to
one task after another.

On a host this package is called `_gleaner_host`, so its modules import each other by relative names.
"""
