import { capitalized } from './cell-names.js';
import { count } from './lab.js';
import { plain } from './log.js';

const CELLS_NAMED = 3;
const LINES_SHOWN = 4;

const HEADLINES = {
  lost: { tone: 'info', title: 'The system stopped the kernel.' },
  stopped: { tone: 'info', title: 'The kernel ended when the server was stopped.' },
  culled: { tone: 'info', title: 'The kernel was shut down while it was idle.' },
  exited: { tone: 'warn', title: 'The kernel crashed.' },
  launch_failed: { tone: 'warn', title: 'The kernel could not start.' },
};

export const ADOPTION_TEXT = {
  tone: 'info',
  title: 'Waiting for the kernel.',
  text: 'It may still be running a cell from before the server was ended, or its gateway may be out of reach. New cells wait for it.',
};

const WHY_LEFT_OUT = {
  'interrupted': 'was interrupted',
  'cut_off': 'was cut off',
  'exit': 'asked the kernel to exit',
  'no-restore': 'is tagged no-restore',
  'state_was_lost': 'failed because the variables were gone',
  'language': 'ran on a kernel of another language',
  'running': 'is still running, and will be added',
  'failed': 'failed',
  'missing': 'was deleted',
};

export function leftOutText(leftOut, nameOf) {
  const reasons = [...new Set(leftOut.map(({ id, why }) => `${nameOf(id)} ${WHY_LEFT_OUT[why]}`))];
  return reasons.length ? `Left out: ${reasons.join('; ')}.` : '';
}

const sentences = (...parts) => parts.filter(Boolean).join(' ');

export function lossText(plan, { hasKernel, isWaiting }) {
  const headline = HEADLINES[plan.reason];
  const isCrash = headline.tone === 'warn';
  const text = sentences(
    isCrash && plan.detail,
    plan.gave_up && !hasKernel && 'The server has given up restarting it.',
    'Your outputs are safe.',
    isWaiting && 'The kernel is waiting, and starts when you need it.',
    plan.steps.length && 'Restore runs your code again to bring your variables back.',
  );
  return { ...headline, text, quote: isCrash ? plain(plan.last_lines.slice(-LINES_SHOWN).join('\n')) : '' };
}

export function progressText({ steps_run, total, current, step, has_begun, input_request }, nameOf) {
  const turn = `Step ${Math.min(steps_run + 1, total)} of ${total}`;
  const doing = input_request ? 'is waiting for your answer' : 'is running';
  const hasBegun = step && (has_begun || steps_run);
  return {
    tone: 'info',
    title: 'Restoring.',
    text: hasBegun ? `${turn}: ${nameOf(current)} ${doing}.` : 'Waiting for a fresh kernel.',
    progress: { value: steps_run, max: total },
  };
}

export function stopText({ status, failed, error, steps_run, total }, nameOf) {
  const partly = 'The next may have partly run. Starting over undoes that.';
  return {
    tone: 'warn',
    title: status === 'error' ? `Restore stopped at ${nameOf(failed)}.` : 'Restore was stopped.',
    text: sentences(error && plain(`${error.ename}: ${error.evalue}`).replace(/\.?$/, '.'), `${steps_run} of ${count(total, 'step')} ran.`, status !== 'error' && partly),
  };
}

export function successText({ differs, left_out }, nameOf) {
  const leftOut = leftOutText(left_out, nameOf);
  const isPartial = left_out.some(({ why }) => ['interrupted', 'cut_off'].includes(why));
  const rest = sentences(leftOut, isPartial && 'What had been done by then is not back.');
  if (!differs.length) return { tone: isPartial ? 'warn' : 'success', title: 'Restored.', text: sentences('Every output came back the same.', rest) };
  const names = [...new Set(differs.map(({ id }) => nameOf(id)))];
  const named = names.length > CELLS_NAMED + 1 ? [...names.slice(0, CELLS_NAMED), `${names.length - CELLS_NAMED} others`] : names;
  const text = `${capitalized(new Intl.ListFormat('en').format(named))} gave different output this time, so some values may differ too.`;
  return { tone: 'warn', title: 'Restored.', text: sentences(text, rest) };
}
