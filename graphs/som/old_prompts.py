"""What SOM asks its model. The paper does not print its prompts, so these are ours."""

REFLECT = (
    "What {rival} saw and did:\n{moves}\n{notes}"
    "Reflect on {rival}'s {kind} of {action} in round {round}. Which intermediate reasoning steps or latent beliefs "
    "led from what it observed to that {kind}? Check your idea against its earlier moves. Answer in a few "
    "sentences, and end with the rule by which it seems to decide."
)
YOU_PREDICTED = "You had predicted {value}.\n"
LAST_REFLECTION = "Your latest reflection on {rival}: {text}\n"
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
    "otherwise give null. It will be tested on {rival}'s earlier moves. It is one Python expression, which may use "
    "numbers, quoted options, + - * / // % **, comparisons, and, or, not, min, max, abs, round, sqrt, log, exp, "
    '"A if CONDITION else B", and only these names: {names}. A name with "our_" is about you, one with "others_" '
    "is about all players but {rival}, and any other is about {rival}."
)
NAME = (
    "A formula predicts the {kind} of the player {rival}:\n{kind} = {rule}\nThese are its parts:\n{parts}\n"
    "Give each part a short name that says what it means to {rival}, and a one-line definition. "
    "Leave the numbers out of both, since they may still be refined."
)
MATCH = (
    "A causal graph of how players decide has these hidden variables:\n{known}\nA new one is proposed:\n{new}\n"
    "Which known variable is the same quantity as the new one? Being its cause or its effect is not enough. "
    'If none is, answer "{none}".'
)

MODELLING = "You are modelling how the player {rival} decides.\n"
OWN_SECRET = "You are {seat}, and {rival} cannot see this: {notes}\n"
MOVES = "What {rival} saw and did lately:\n{moves}\n"
NO_MOVES = "{rival} has not moved yet in this game.\n"
SUPPOSE = "\nSuppose, against this record, that {values}."
EXAMPLES = "Earlier inferences about {rival} that proved right:\n{lines}\n"
EXAMPLE = "- {parents} → {value}{actual}. {reasoning}"
ACTUAL = " (its real action was {action})"
NOW = "Now: {parents}.{legend}\n"
LEGEND = {
    "own_last_action": "own_last_action is {rival}'s latest move.",
    "our_last_action": "our_last_action is your latest move.",
    "recent_history": "recent_history is what {rival} saw and did in earlier rounds.",
}
INFER = "Infer the value that {rival}'s hidden variable {node} has for its next {kind}."
PREDICT = "Predict {rival}'s next {kind}."
AT_ONCE = "First infer these hidden variables of {rival}, in this order:\n{nodes}\n"
PREDICT_UNAIDED = "Predict the next {kind} of {rival}."

BELIEVE = "{evidence}{question} Give each player's chance in percent, yours too."
BELIEF = "{question} You believe: {chances}. Let that guide your {kind}."
