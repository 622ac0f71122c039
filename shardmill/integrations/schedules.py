"""The learning rate of a run that carries on."""

from torch.optim.lr_scheduler import LambdaLR


def renew_rate(scheduler: object) -> None:
    """Takes the first step's rate from a schedule whose end has moved, and not from the checkpoint.

    A finished run saved a rate of 0, at which its new rows would teach nothing. Only a LambdaLR can
    move, as other schedulers take their end from the checkpoint too.
    """
    if not isinstance(scheduler, LambdaLR):
        return
    factors = [factor_at(scheduler.last_epoch) for factor_at in scheduler.lr_lambdas]
    rates = [base * factor for base, factor in zip(scheduler.base_lrs, factors, strict=True)]
    if rates != scheduler.get_last_lr():
        scheduler.last_epoch -= 1
        scheduler.step()
