"""Prints the embeddings that fastembed gets from the MiniLM in a folder."""

import json
import sys

from fastembed import TextEmbedding

sentences = ["A tenon fits into a mortise.", "Glue is optional.", "Measure twice and cut once."]
model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=sys.argv[1])
vectors = [vector.tolist() for vector in model.embed(sentences, batch_size=2)]
print(json.dumps(dict(zip(sentences, vectors, strict=True))))
