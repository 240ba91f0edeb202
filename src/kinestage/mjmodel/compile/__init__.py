"""From a model's tables to MuJoCo: `cohort` groups, `lower` rewrites, `layout` orders, `fields` maps, `spec` builds."""
