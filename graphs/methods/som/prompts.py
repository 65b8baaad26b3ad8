"""What SOM asks its model. The paper does not print its prompts, so these are ours."""

REFLECT = (
    "In round {round}, {rival} observed: {variables}. Its {kind} was {action}.\n"
    "Reflect briefly: what hidden belief, feeling or goal led {rival} from what it observed to that {kind}?"
)
# With an example in this prompt, a small model copies the example's names into the graph.
EXTRACT = (
    '"{reflection}"\nWhat motivates the player in this text? Name its hidden motives, each in one to three '
    "words and each leading to the next, and the observation that causes them."
)
MATCH = 'Which option is a synonym of "{name}"? If there is no synonym, answer "{none}".'
INFER = "You are modelling how the player {rival} decides.{examples}\nNow: {parents}.\nInfer {rival}'s {target}."
EXAMPLES = "\nEarlier inferences about {rival} that proved right:\n{lines}"
EXAMPLE = "- {parents} → {value}. {reasoning}"
PREDICT_UNAIDED = "Predict the next {kind} of {rival}."
BELIEVE = "{evidence}{question} Give each player's chance in percent, yours too."
BELIEF = "{question} You believe: {chances}. Let that guide your {kind}."
