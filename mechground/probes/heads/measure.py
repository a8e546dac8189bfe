from mechground.probes.saliency.measure import head_roles as head_roles
