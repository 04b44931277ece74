"""Every constant that planning uses, with where it comes from.

*Measured* values were read off runs on two CPU cores. *Tuned* ones were chosen on the
validation images of Fashion-MNIST, MNIST and CIFAR-10, in single runs. A *guess* has had no such check.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    # The probe
    probe_steps: int = 30  # measured: enough for a steady median step, within the 10 s to a first candidate
    probe_share: float = 0.04  # of the time, at most; a guess
    quick_step_s: float = 0.005  # a device this quick is probed again with a network that loads it; a guess
    quick_probe_steps: int = 500  # a guess
    probe_size: float = 0.3  # in usual FLOPs; measured: it compiles and learns soonest
    quick_probe_size: float = 12  # a guess: the largest networks that a GPU is likely to get
    # While it is undecided whether an augmentation changes labels, the likeliest finalist trains on.
    judging_share: float = 0.06  # of the time, at most; a guess
    judging_growth: int = 3  # of its steps, between two judgements; as between rungs

    # The size of the networks
    least_size: float = 1 / 20  # in usual FLOPs; a guess
    most_size: float = 48  # on one device and `usual_images`; a guess
    # A larger network needs more images, and is worth its risk only beside others that are trained too.
    most_size_growth: float = 1 / 3  # the power of devices times images with which that rises; a guess
    usual_resolution_flops: float = 3e8  # above this the resolution grows; a guess below ResNet-18's at 96x96
    resolution_growth: float = 1 / 3  # its power of the FLOPs, which brings ResNet-18's to 224x224
    size_step: float = 1.1  # between the limits that are tried; finer than the space's widths
    usual_epochs: float = 12  # tuned: for a network of usual size on `usual_images`
    usual_images: int = 50_000  # the size of the data sets on which the recipe was tuned
    epochs_growth: float = 2 / 3  # tuned: epochs rise with this power of the FLOPs
    least_epochs: float = 2  # a guess
    most_epochs: float = 300  # the usual length of large networks' published trainings
    most_epochs_for_few_images: float = 100  # a guess: more gained little in tuning
    spare_epochs: float = 4  # times the planned ones that a quick finalist may take; a guess

    # The search's share of the time rises with the square root of the epochs that the allocation could buy.
    epochs_for_all_search: float = 900  # tuned
    search_share_growth: float = 1 / 4  # the power with which groups beyond the first count; a guess
    least_search_share: float = 0.06  # tuned
    most_search_share: float = 0.5  # a guess
    brief_search_share: float = 0.15  # at most, if it could not rank close relatives; a guess
    unsized_search_share: float = 0.4  # where the networks cannot be sized, as in the papers' spaces; a guess
    finalist_slack: float = 1.2  # measured: finalists are up to this much slower than the probe suggests

    # Candidates
    least_steps: int = 40  # measured: fewer do not even rank unrelated networks
    least_rounds: int = 2  # of candidates on each device; fewer would be no search
    least_candidates: int = 4  # one round is enough where it has this many; a guess
    training_share: float = 0.75  # of a candidate's time; measured: the rest compiles and validates
    steps_a_candidate_root: float = 1.7  # there are sqrt(all steps) / this many candidates; tuned
    candidates_a_device: int = 4  # at least; a guess
    longest_candidate: float = 1 / 4  # of a full training; a guess
    equal_seconds_slack: float = 1.2  # times the first network's that a candidate may take; measured noise
    halving_factor: int = 3  # Li et al., 2020
    most_rungs: int = 4  # a guess
    top_rung_of_a_device: float = 1 / 2  # of its steps, so that a candidate can climb all the way; a guess
    top_rung_of_all: float = 1 / 5  # of all steps, so that a few candidates get there; a guess
    first_rung_share: float = 2 / 3  # of an even share of the steps; a guess
    rung_rounding: float = 0.3  # a rung is added once 70% of it fits, on a logarithmic scale; a guess

    # Few validation images rank candidates badly, so a search with time to spare cross-validates them.
    few_val_images: int = 1000  # at 90% accuracy, their standard error is about a point
    folds: int = 5  # the usual number
    least_cross_validated: int = 100  # candidates, each trained fully in every fold; a guess

    # Families of network are compared first, since they differ by tens of points after seconds.
    families_share: float = 0.25  # of the time, at most; a guess
    second_rung_share: float = 0.42  # of the time, by which a rival must have begun that rung; a guess
    comparison_share: float = 0.6  # of the time, by which it and the first network must have ended; a guess
    most_rival_steps: float = 2.5  # times the first network's, in equal seconds; measured on the quickest
    most_overestimate: float = 1.5  # of the first network's step by the probe; measured: 0.8 to 1.7
    rival_lead: float = 1.08  # in odds; tuned: a family that ends far ahead had only 1.12 after 29 steps
    brief_share: float = 0.1  # of the final training's steps; a shorter one favours what learns soonest
    brief_steps: int = 300  # measured: fewer do not rank close relatives, however short the final training
    ample_steps: int = 2000  # no training this long is brief, however long the final one; a guess
    # After such a training, a network needs this many times the first one's odds of being right.
    brief_lead: float = 1.25  # tuned: at 120 steps, families that end worse had up to 1.05, and others 1.4 up

    # The final round
    front_networks: int = 4  # that --pareto trains at least; a guess
    ensemble_members: int = 8  # that time to spare is used for; four had 0.88 of the errors of one
    closing_s: float = 8.0  # measured: to save the model, write the tables and the report, and leave MPI
    closing_s_a_trial: float = 150e-6  # measured
    between_trainings_s: float = 6.0  # measured: to compile a training and validate it
    test_s: float = 3.0  # measured
    # CPU workers on one training. With more, the one process that moves the weights would hold it up.
    most_in_a_group: int = 4  # a guess from two cores
    least_slice: int = 32  # images of a batch for each of them, which batch norm needs; a guess
    group_gain: float = 0.8  # measured on two cores: n of them train this power of n times as fast
    least_used: float = 0.8  # of the devices, when they are grouped; a guess
    # GPUs on one training. None of these has been measured on several cards.
    most_gpus_in_a_group: int = 8  # a large node
    gpu_group_growth: float = 1 / 3  # its power of all GPUs, so that the ensemble grows too; a guess
    least_gpu_slice: int = 16  # images of a batch for each; batch norm still sees them all; a guess
    least_gpu_flops: float = 4e10  # of a slice's forward pass: an H100 then computes more than it waits
    regrouping_s: float = 60.0  # to start a trainer on a group, and again on one GPU; a guess

    # Regularisation
    most_decay_doublings: int = 3  # tuned on 4,000 images; a guess below that
    long_steps: int = 10_000  # a doubled learning rate harmed a training of 14,000 steps; a guess below that
    shift_parts: tuple[int, ...] = (32, 16, 8)  # of the side: slight, moderate and strong; tuned
    epochs_for_shifts: tuple[float, ...] = (3, 10, 40)  # tuned: a shorter training overfits too little
    epochs_for_cutout: float = 40  # tuned
    params_to_memorise: float = 10  # for each training image; a guess
    cutout: float = 1 / 3  # of the side; tuned
    mixup: float = 0.2  # Zhang et al., 2018
    epochs_for_mixup: float = 25  # it gained two points after 46 on 2,200 photographs; a guess below that
    params_for_mixup: float = 30  # for each training image; a guess
    epochs_for_vflip: float = 20  # a guess
    easy_error: float = 0.1  # of the probe, below which a warp pays; a guess between MNIST and Fashion-MNIST
    warp: float = 0.15  # tuned
    # Trying an augmentation that might change labels takes a second full training, without it.
    epochs_for_undecided: float = 20  # a guess: from here on it should gain more than that time would
    epochs_for_harmful: float = 60  # a guess
