# Gives the ranks of one host both mapped and network peers.
version: 1
rules:
  - name: rank 2 stands for another host
    match: {ranks: 2}
    paths: [tcp]
