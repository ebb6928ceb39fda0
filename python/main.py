"""What brine-master starts in Salt's Python: `main.py worker`, `main.py services` or `main.py sdb`."""

import sys

from brine_salt.channel import Channel
from brine_salt.lifeline import end_with_master


def main(role: str) -> None:
    # Salt is imported only below, since that takes a second in which the master may end.
    if role == "sdb":
        from brine_salt.sdb import look_up

        look_up()
        return

    end_with_master()
    channel = Channel()
    from brine_salt.startup import start_salt

    opts, setup = start_salt(channel)
    if role == "worker":
        from brine_salt.worker import serve

        serve(channel, opts)
    else:
        from brine_salt.services import supervise

        supervise(channel, opts, setup)


if __name__ == "__main__":
    main(sys.argv[1])
