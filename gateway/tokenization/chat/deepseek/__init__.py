"""DeepSeek's formats from V3.2 on, which engines render with code and not with a template.

DeepSeek's own library, deepseek-recipe, lacks V3.2 and differs from vLLM in tools and system messages.

The `.txt` files hold the fixed instructions that these formats put into a prompt. They are DeepSeek's words,
published with the models under the MIT licence, and must stay as they are to the byte.
"""
