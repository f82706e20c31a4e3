"""A small Equinox transformer, and a step of training for it."""

import equinox as eqx
import jax
import jax.numpy as jnp


class Block(eqx.Module):
    attention: eqx.nn.MultiheadAttention
    norms: list
    up: eqx.nn.Linear
    down: eqx.nn.Linear

    def __init__(self, width, key):
        keys = jax.random.split(key, 3)
        self.attention = eqx.nn.MultiheadAttention(4, width, key=keys[0])
        self.norms = [eqx.nn.LayerNorm(width), eqx.nn.LayerNorm(width)]
        self.up = eqx.nn.Linear(width, 4 * width, key=keys[1])
        self.down = eqx.nn.Linear(4 * width, width, key=keys[2])

    def __call__(self, x, mask):
        normed = jax.vmap(self.norms[0])(x)
        x = x + self.attention(normed, normed, normed, mask=mask)
        hidden = jax.nn.gelu(jax.vmap(self.up)(jax.vmap(self.norms[1])(x)))
        return x + jax.vmap(self.down)(hidden)


class Transformer(eqx.Module):
    embedding: eqx.nn.Embedding
    blocks: list
    head: eqx.nn.Linear

    def __init__(self, layers, vocabulary=50, width=32):
        first, last, *keys = jax.random.split(jax.random.key(0), layers + 2)
        self.embedding = eqx.nn.Embedding(vocabulary, width, key=first)
        self.blocks = [Block(width, key) for key in keys]
        self.head = eqx.nn.Linear(width, vocabulary, key=last)

    def __call__(self, tokens):
        x = jax.vmap(self.embedding)(tokens)
        mask = jnp.tril(jnp.ones((len(tokens), len(tokens)), bool))
        for block in self.blocks:
            x = block(x, mask)
        return jax.vmap(self.head)(x)


def loss(model, tokens):
    scores = jax.nn.log_softmax(model(tokens[:-1]))
    return -jnp.take_along_axis(scores, tokens[1:, None], axis=1).mean()


def train_step(model, tokens):
    value, gradients = eqx.filter_value_and_grad(loss)(model, tokens)
    return value, eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, gradients))
