"""calls.py DEVICE [TEST]...: every rank runs these tests, in step. It needs three ranks."""

from case import main
from collective_calls import Collectives
from groups import Groups
from order import Order
from reductions import Reductions
from streams import Streams
from transfers import Transfers
from works import Works

__all__ = ["Collectives", "Groups", "Order", "Reductions", "Streams", "Transfers", "Works"]

if __name__ == "__main__":
    main()
