"""Pretrained vision-language models. The subject is the language model inside one."""
