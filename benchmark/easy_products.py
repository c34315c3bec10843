"""Prints a problem file easy enough for a 135M model: small products, after one example of the answer's form."""

import json
from itertools import product

EXAMPLE = [{"role": "user", "content": "What is 10 * 2?"}, {"role": "assistant", "content": "Answer: 20"}]

for first, second in product(range(2, 20), repeat=2):
    question = {"role": "user", "content": f"What is {first} * {second}?"}
    print(json.dumps({"messages": [*EXAMPLE, question], "answer": first * second}))
