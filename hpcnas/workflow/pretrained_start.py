"""Prepares the train command to start a given network from a backbone's weights."""

import numpy as np
from safetensors.numpy import save

from hpcnas.architecture import Task, parse
from hpcnas.architecture.blocks.backbone import Backbone
from hpcnas.config.settings import Settings
from hpcnas.data import Dataset
from hpcnas.errors import InputError
from hpcnas.pretrained.backbones import load
from hpcnas.pretrained.space import network
from hpcnas.workflow.loading import locate_backbones, recipe_for
from hpcnas.workflow.train import Start


def pretrained_start(settings: Settings, data: Dataset) -> Start:
    """Gives the network the first backbone of --pretrained that fits, and zeros as its output layer."""
    from hpcnas.training.variables import Variables  # it only traces, so JAX takes no device

    architecture, task = parse(str(settings.architecture)), Task.of(data)
    backbones = [load(files) for files in locate_backbones(settings)]
    scaling = data.scaling(recipe_for(settings, data).standardise)
    for layer, block in enumerate(architecture.layers):
        for backbone in backbones:
            if isinstance(block, Backbone) and backbone.fits(block):
                variables = Variables(architecture, task)
                output = {
                    name: np.zeros(own.shape, np.float32)
                    for name, own in variables.layers["output"].variables.items()
                }
                weights = variables.initial(settings.seed, backbone.weights_for(scaling, layer) | output)
                return Start(str(settings.architecture), save(weights), backbone.name)
    example = network(backbones[0].sizes(task.shape)[0], backbones[0].block)
    raise InputError(
        f"no layer of the architecture takes the weights of {backbones[0].name}. This does: '{example}'"
    )
