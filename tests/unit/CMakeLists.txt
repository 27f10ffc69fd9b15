# The language

# The checker

# The core IR and the passes

# The daemon

# The client
