"""calls.py DEVICE [TEST]...: every rank runs these tests, in step. It needs three ranks."""

from case import main
from collective_calls import Collectives
from groups import Groups
from order import Order
from reductions import Reductions
from streams import Streams
from transfers import FirstUse, Transfers
from works import Works

CASES = (FirstUse, Collectives, Groups, Order, Reductions, Streams, Transfers, Works)

if __name__ == "__main__":
    main([case.__name__ for case in CASES])
