"""The small MoE and its dense twin, hub models, number formats and export."""
