"""verl's plug-in: `import verl` loads it, and `rlzoo:SPEC` then names a policy loss and an advantage estimator."""

import logging

try:
    from rlzoo.integrations.verl import hooks

    hooks.install()
except Exception:
    # verl reports a plug-in's failure at debug level only.
    logging.getLogger(__name__).exception("rlzoo's losses are not registered with verl. It is tested with verl 0.9.1.")
    raise
