-- The full bundle. A list that a manifest leaves out means all of it; for targets, all the default ones.
return { name = "default" }
