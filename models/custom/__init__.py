"""A shop's own torch module in place of the built-in network. See docs/own-model.md.

code = find_code("my_model.py:MyModel")            # finding.py
network = build_network(code, items)               # interface.py; checked
network(padded(histories, items, history_length(network)))
model = CustomModel(vocabulary, popularity, code, network)    # model.py
Recommender(model, version, device); registry.add(facts, model.to_files())
"""
