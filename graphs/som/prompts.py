"""What SOM asks its model. The paper prints no prompts. Those that infer a node are with the opponent model."""

REFLECT = (
    "What {rival} saw and did:\n{moves}\n{notes}"
    "Reflect on {rival}'s {kind} of {action} in round {round}. Which intermediate reasoning steps or latent beliefs "
    "led from what it observed to that {kind}? Check your idea against its earlier moves. Answer in a few "
    "sentences, and end with the rule by which it seems to decide."
)
YOU_PREDICTED = "You had predicted {value}.\n"
FEEDBACK = "Your last formula, for {verdict}\n"
LEADING_RULE = "The best formula so far is {kind} = {rule}, with an error of {error} on {rows} actions.\n"

# With an example in this prompt, a small model copies the example's names into the graph.
EXTRACT = (
    'A reflection on how {rival} chooses its {kind}:\n"{reflection}"\n'
    "The observations are: {observations}.{legend}\n"
    "Write the reflection as causal chains. A chain leads from one or more observations, through the intermediate "
    "reasoning steps or latent beliefs that the reflection names, to the {kind}. Each step causes the next, and is "
    "neither an observation nor the {kind} itself. Give it a short name, a one-line definition that suits any player "
    "in any round, and a scale: the range of numbers or the few levels that it can take."
)
FORMULA = (
    "\nIf the reflection states how the {kind} follows from the observations, write that as a formula too, and "
    "otherwise give null. It will be tested on {rival}'s earlier moves. {language}\nIts inputs are: {names}.\n"
)
MATCH = (
    "A causal graph of how players decide has these variables:\n{known}\nA new one is proposed:\n{new}\n"
    "Which known variable is the same quantity as the new one? Being its cause or its effect is not enough. "
    'If none is, answer "{none}".'
)

RULE = "{rival} has followed the rule {kind} = {rule}, with an error of {error} on {rows} actions. "
OUR_NAMES = 'In a rule, a name with "our_" is about you, and any other is about that player. '
BELIEVE = "{evidence}{question} Give each player's chance in percent, yours too."
BELIEF = "{question} You believe: {chances}. Let that guide your {kind}."
