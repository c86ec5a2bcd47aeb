"""`python -m byway` prints the prefix."""

from byway import PREFIX

print(PREFIX)
