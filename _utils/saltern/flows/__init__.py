"""The one list of flows. To add one, write its descriptor, its SLS in `orch/` and its runner."""

from saltern.flows import (
    adopt,
    bootstrap,
    defrag,
    heal,
    maintenance,
    removal,
    renew,
    reset,
    restore,
    rotate,
    update,
    verify,
)

ALL = {
    module.FLOW.name: module.FLOW
    for module in (
        *(bootstrap, removal, update, defrag, renew, reset),
        *(adopt, restore, rotate, verify, heal, maintenance),
    )
}
