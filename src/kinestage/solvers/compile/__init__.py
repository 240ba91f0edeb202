"""From a model's tables to MuJoCo: `worlds` groups, `lower` rewrites, `layout` orders, `fields` maps, `spec` builds."""
