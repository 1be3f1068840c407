// Answers one JSON request on standard input with GitHub's own libraries:
//   {"parse": TEXT}                              -> the parser's errors
//   {"evaluate": [TEXT, ...], "context": {...}}  -> each text with its ${{ }} evaluated
import { readFileSync } from "node:fs";
import { Evaluator, Lexer, Parser, data } from "@actions/expressions";
import { NoOperationTraceWriter, convertWorkflowTemplate, parseWorkflow } from "@actions/workflow-parser";

const EXPRESSION = /\$\{\{((?:'[^']*'|[^'])*?)\}\}/g;

async function parse(content) {
  const result = parseWorkflow({ name: "workflow.yml", content }, new NoOperationTraceWriter());
  if (result.value) await convertWorkflowTemplate(result.context, result.value);
  return result.context.errors.getErrors().map((error) => error.message);
}

function evaluate(texts, context) {
  const values = JSON.parse(JSON.stringify(context), data.reviver);
  const one = (code) => {
    const tree = new Parser(new Lexer(code).lex().tokens, Object.keys(context), []).parse();
    return new Evaluator(tree, values).evaluate().coerceString();
  };
  return texts.map((text) => text.replace(EXPRESSION, (_, code) => one(code)));
}

const request = JSON.parse(readFileSync(0, "utf8"));
const answer = "parse" in request ? parse(request.parse) : evaluate(request.evaluate, request.context);
Promise.resolve(answer).then((value) => console.log(JSON.stringify(value)));
