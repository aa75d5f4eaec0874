"""The tokenizer and chat template in a GGUF file, as llama.cpp uses them."""
