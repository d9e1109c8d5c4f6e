"""How a stream learns its known labels, measures novelty, and finds new topics.

The *reference* is the rows that came with training or with true labels, and the *history* is the remembered stream
rows. A *topic* is a discovered label. A row or a bag becomes a *point*, and a point the *features* of a classifier.

| to follow | read |
|---|---|
| a batch | `batches`, then `learner`, which holds all state: `settings`, `rows`, `names`, `schedule` |
| scoring | `scorer`, on `features` and `detector` |
| learning the known labels | `known`, on `sampling` and `smoother` |
| the default discovery | `review`, then `comparison`, `candidates`, `clusters`, `acceptance` and `evidence` |
| the papers' discovery | `buffer` |
"""
