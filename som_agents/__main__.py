from som_agents.cli import main

main()
