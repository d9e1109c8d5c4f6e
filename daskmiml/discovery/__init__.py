"""How a stream learns its known labels, measures novelty, and finds new topics.

The *reference* is the rows that came with training or with true labels, and the *history* is the remembered stream
rows. A *topic* is a discovered label or a theme, and its *founders* are the typical rows that it was announced with. A
row or a bag becomes a *point*, and a point the *features* of a classifier.

| to follow | read |
|---|---|
| a batch | `batches`, then `learner`, which holds all state: `settings`, `rows`, `history`, `names` |
| scoring | `scorer`, on `features` and `detector` |
| true labels | `teaching`, then `known` and `lessons`, on `sampling` and `smoother` |
| unlabelled rows, by default | `following`, with `shift`, `schedule`, `repeats` and `describing` |
| its reviews | `review`, on `comparison`, `clusters` and `evidence` |
| the papers' presets | `margins` for true labels, and `buffering` with `buffer` for unlabelled rows |
"""
