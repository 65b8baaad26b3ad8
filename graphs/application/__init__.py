"""An agent inside an application that has no `Game`: as a node, as a tool, or called directly."""
