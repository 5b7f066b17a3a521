/** Compiled code finds a null reference, and any code a stack overflow, by taking a SIGSEGV. */
public class Faults {
  static int length(String text) {
    return text.length();
  }

  static int descend(int depth) {
    return descend(depth + 1) + 1;
  }

  public static String recover() throws InterruptedException {
    int[] caught = {0};
    for (int i = 1; i <= 200_000; i++) {
      try {
        length(i % 50_000 == 0 ? null : "text");
      } catch (NullPointerException expected) {
        caught[0]++;
      }
    }
    Thread deep =
        new Thread(
            () -> {
              try {
                descend(0);
              } catch (StackOverflowError expected) {
                caught[0]++;
              }
            });
    deep.start();
    deep.join();
    return caught[0] == 5 ? "recovered" : "lost";
  }
}
